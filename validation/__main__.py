from benchmarks.harness import main

main("validation", "Check coverage, error rates and power by simulation.")
