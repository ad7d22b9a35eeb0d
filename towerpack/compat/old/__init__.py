"""Names that replace or add to towerpack's for old programs. `old_modules` finds them through each file's `__all__`."""
