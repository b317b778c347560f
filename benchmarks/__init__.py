"""Speed, memory and accuracy beside the baselines:  python -m benchmarks --help"""
