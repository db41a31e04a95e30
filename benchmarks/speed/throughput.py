"""Steps per CPU-second, peak memory and the breakdown of time of any training command, such as:

python benchmarks/speed/throughput.py rnd --preset montezuma --steps 12288
"""

import sys

from measuring import train

if __name__ == "__main__":
    figures = train(*sys.argv[1:])
    print(f"{figures['speed']:,.1f} steps per CPU-second; peak memory {figures['peak']:.2f} GB")
    print(f"start-up and warm-up, apart from that: {figures['start']:,.0f} CPU-seconds")
    print(", ".join(f"{phase} {share:.1%}" for phase, share in figures["shares"].items()))
    print(f"test return {figures['score']:,.1f}")
