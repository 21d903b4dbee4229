"""The rules that every run follows: waves, joins, attempts and the result."""
