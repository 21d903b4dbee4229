"""Stand-ins for other companies. Like real ones, they act once for each idempotency key."""
