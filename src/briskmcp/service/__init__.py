"""Serving any Handler: its lifespan, subscriptions and sealed state, and its stdio and HTTP edges."""
