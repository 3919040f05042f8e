"""The scheduler webhooks, the JSON API, the web page and the Prometheus metrics."""
