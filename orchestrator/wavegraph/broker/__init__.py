"""Celery: a private app, the chords that it sends, and what it takes to live beside a user's own app."""
