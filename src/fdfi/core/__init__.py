"""What several tools share: tables, models, checks, threads and files."""
