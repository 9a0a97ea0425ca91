"""The documented functions. Each builds option objects from its keywords, and passes them down."""
