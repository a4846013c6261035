from benchmarks.harness import main

main("benchmarks", "Time fdfi beside other tools.")
