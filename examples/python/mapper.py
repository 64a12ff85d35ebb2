"""Counts the words on standard input, and prints `word<TAB>count` for each.

It is a mapper for `creel mapreduce`, the task of master.py, and a program in its own right.
"""

import sys
from collections import Counter

counts = Counter(word for line in sys.stdin.buffer for word in line.split())
sys.stdout.buffer.writelines(b"%b\t%d\n" % pair for pair in counts.items())
