"""Review items, decisions and precision estimates."""
