"""Scripts for working on towerpack."""
