"""An HTTP server for predictors. Only `settings` imports without the extra [serve]."""
