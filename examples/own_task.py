"""A task of your own: write a number in Roman numerals.

byhand train --task examples/own_task.py --out runs/roman --time 20s
byhand generate runs/roman 1987
"""

NUMERALS = {"M": 1000, "CM": 900, "D": 500, "CD": 400, "C": 100, "XC": 90, "L": 50, "XL": 40}
NUMERALS |= {"X": 10, "IX": 9, "V": 5, "IV": 4, "I": 1}


def examples(random):
    while True:
        number = left = random.randint(1, 3999)
        roman = ""
        for numeral, value in NUMERALS.items():
            times, left = divmod(left, value)
            roman += numeral * times
        yield str(number), roman
