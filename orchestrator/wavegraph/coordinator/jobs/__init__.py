"""What a coordinator does beside advancing runs, one job a file."""
