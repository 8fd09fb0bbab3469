"""Posterior integration."""
