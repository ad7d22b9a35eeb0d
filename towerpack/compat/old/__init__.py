"""What old programs get in place of towerpack's names, or besides them. `old_modules` looks in each `__all__`."""
