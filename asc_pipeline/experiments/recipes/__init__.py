"""The built-in recipes, as YAML files, and the loading and validation of any recipe."""
