//! Numeric order, by way of a prefix that sorts bytewise as a key's leading number does.
//!
//! A line gets its prefix as it enters the sort, and loses it as it leaves the merge. In between,
//! the prefix is the start of the line's key, so keys with equal numbers are in bytewise order.
//!
//! A number is written as `0.DIGITS × 10^EXPONENT`, with no zero at either end of its digits. The
//! prefix has a byte for the sign, then the exponent, a byte for each two digits, and an end mark
//! that is below all of those. A negative number has the mirror image of its magnitude's bytes.
//!
//! | Key | Read as | Sign | Exponent | Digits | End |
//! | --- | --- | --- | --- | --- | --- |
//! | `-12.5` | -0.125 × 10^2 | 132 | 131 | 242, 204 | 255 |
//! | `none` | 0 | 133 | | | 11 |
//! | `12` | 0.12 × 10^2 | 134 | 135 | 24 | 11 |
//! | `12.5` | 0.125 × 10^2 | 134 | 135 | 24, 62 | 11 |
//! | `1e+02` | 0.1 × 10^3 | 134 | 136 | 22 | 11 |
//!
//! Every byte of a number and of a prefix is above the newline, so [ranking](crate::order) changes
//! neither.

const END: u8 = b'\n' + 1;
/// The byte for a group of digits that are all zero.
const LOWEST_DIGIT: u8 = END + 1;
/// This is halfway from [`END`] to 255. It stands for the sign of zero, and for the exponent 0.
const MIDDLE: u8 = 133;
/// An exponent that is this far from 0, or farther, takes more than one byte.
const LARGE_EXPONENT: i64 = 120;
/// A written exponent that is farther from 0 counts as this, which leaves room to add to it.
const MAX_EXPONENT: i64 = 10_i64.pow(18);

/// Returns the byte that is as far above [`MIDDLE`] as `byte` is below it.
const fn mirror(byte: u8) -> u8 {
    u8::MAX - (byte - END)
}

/// Appends the prefix for the number that `line` starts with.
pub fn push_prefix(line: &[u8], prefix: &mut Vec<u8>) {
    let (_, rest) = split_while(line, |byte| *byte == b' ');
    let (is_negative, rest) = strip(rest, b"-");
    let (whole, rest) = split_while(rest, u8::is_ascii_digit);
    let (has_point, rest) = strip(rest, b".");
    let (fraction, rest) = split_while(rest, |byte| has_point && byte.is_ascii_digit());

    let digits = whole.iter().chain(fraction).map(|digit| digit - b'0');
    let leading = digits.clone().take_while(|digit| *digit == 0).count();
    let unpadded = whole.len() + fraction.len() - leading;
    if unpadded == 0 {
        return prefix.extend([MIDDLE, END]);
    }
    let trailing = digits.clone().rev().take_while(|digit| *digit == 0).count();
    let mut digits = digits.skip(leading).take(unpadded - trailing);

    let start = prefix.len();
    prefix.push(MIDDLE + 1);
    push_exponent(whole.len() as i64 - leading as i64 + written_exponent(rest), prefix);
    while let Some(first) = digits.next() {
        prefix.push(LOWEST_DIGIT + 10 * first + digits.next().unwrap_or(0));
    }
    prefix.push(END);
    if is_negative {
        prefix[start..].iter_mut().for_each(|byte| *byte = mirror(*byte));
    }
}

/// Returns the length of a line's prefix. It leaves at least one byte even of a damaged line.
pub fn prefix_length(line: &[u8]) -> usize {
    let without_newline = &line[..line.len().saturating_sub(1)];
    memchr::memchr2(END, mirror(END), without_newline).map_or(0, |end| end + 1)
}

/// Reads an exponent such as `e-05` from the start of `text`. It is 0 if there is none.
fn written_exponent(text: &[u8]) -> i64 {
    let (true, signed) = strip(text, b"eE") else { return 0 };
    let (digits, _) = split_while(strip(signed, b"+-").1, u8::is_ascii_digit);
    let size = digits.iter().fold(0_i64, |size, digit| {
        size.saturating_mul(10).saturating_add((digit - b'0').into()).min(MAX_EXPONENT)
    });
    if signed.starts_with(b"-") { -size } else { size }
}

fn push_exponent(exponent: i64, prefix: &mut Vec<u8>) {
    prefix.push((i64::from(MIDDLE) + exponent.clamp(-LARGE_EXPONENT, LARGE_EXPONENT)) as u8);
    if exponent.abs() >= LARGE_EXPONENT {
        let bytes = exponent.abs_diff(i64::MIN).to_be_bytes();
        let halves = bytes.into_iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
        prefix.extend(halves.map(|half| LOWEST_DIGIT + half));
    }
}

fn split_while(text: &[u8], is_wanted: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| is_wanted(byte)).count())
}

/// Takes off the first byte if it is one of `choices`, and returns whether it was.
fn strip<'a>(text: &'a [u8], choices: &[u8]) -> (bool, &'a [u8]) {
    match text.split_first() {
        Some((first, rest)) if choices.contains(first) => (true, rest),
        _ => (false, text),
    }
}
