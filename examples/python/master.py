"""A master that prints the commonest words of some files, with a task for each file.

creel run --master --input mapper.py --input books master.py books
"""

import sys
from collections import Counter
from pathlib import Path

from creel import master

words = Counter[bytes]()
with master.Pool("mapper.py") as pool:
    for book in sorted(Path(sys.argv[1]).iterdir()):
        pool.submit(stdin=book)
    for result in pool.results():
        for word, count in map(bytes.split, result.check().stdout.splitlines()):
            words[word] += int(count)
sys.stdout.buffer.writelines(b"%b\t%d\n" % pair for pair in words.most_common(10))
