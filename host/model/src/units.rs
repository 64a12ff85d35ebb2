//! Amounts as people type and read them.

use std::{fmt, str::FromStr, time::Duration};

use crate::{Refusal, Result, refusal, serde_as_text};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// Reads a number and a suffix, which `scale` turns into a multiplier.
fn scaled(text: &str, scale: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase().replace('_', "");
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (number, scale) = (number.trim(), scale(suffix)?);
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(scale);
    }
    let value = number.parse::<f64>().ok()? * scale as f64;
    (0.0..u64::MAX as f64).contains(&value).then(|| value.round() as u64)
}

/// The power of 1000 or 1024 that a prefix such as `m` stands for.
fn power(prefix: &str) -> Option<u32> {
    ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == prefix).map(|at| at as u32)
}

/// A number of bytes. `64MiB`, `64M` and `64mb` all mean 64 × 2²⁰.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let scale = |suffix: &str| {
            let prefix = suffix.strip_suffix('b').unwrap_or(suffix);
            let power = power(prefix.strip_suffix('i').unwrap_or(prefix))?;
            (!suffix.is_empty()).then(|| KIB.pow(power))
        };
        scaled(text, scale).map(Self).ok_or_else(|| {
            refusal!(Invalid, "{text:?} is not a size: give a number and a unit, such as 64MiB")
        })
    }
}

/// Rounds to one decimal, in a form that can be typed back: `64MiB`, `1.5GiB`.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = bytesize::ByteSize(self.0).display().iec().to_string();
        f.pad(&text.replace(".0 ", "").replace(' ', ""))
    }
}

/// An instruction budget. `5G` is 5 × 10⁹.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fuel(pub u64);

impl FromStr for Fuel {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        scaled(text, |prefix| Some(1000_u64.pow(power(prefix)?))).map(Self).ok_or_else(|| {
            refusal!(Invalid, "{text:?} is not an amount of fuel, such as 250000, 40M or 5G")
        })
    }
}

/// Writes the exact amount, with a suffix such as `G` where it divides evenly.
impl fmt::Display for Fuel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut amount, mut suffix) = (self.0, "");
        for larger in ["K", "M", "G", "T"] {
            if amount == 0 || amount % 1000 != 0 {
                break;
            }
            (amount, suffix) = (amount / 1000, larger);
        }
        f.pad(&format!("{amount}{suffix}"))
    }
}

/// Thousandths of a vcore, written as vcores: `0.5`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vcores(pub u64);

impl FromStr for Vcores {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let millionths = scaled(text, |suffix| suffix.is_empty().then_some(1_000_000));
        millionths.filter(|all| all % 1000 == 0).map(|all| Self(all / 1000)).ok_or_else(|| {
            refusal!(Invalid, "{text:?} is not a number of vcores in steps of 0.001, such as 0.5")
        })
    }
}

impl Vcores {
    /// The amount with its unit, such as `1 vcore` or `0.5 vcores`.
    pub fn counted(self) -> String {
        format!("{self} vcore{}", if self.0 == 1000 { "" } else { "s" })
    }
}

impl fmt::Display for Vcores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0 as f64 / 1000.0).fmt(f)
    }
}

/// A length of time with a unit: `30s`, `1.5h`, `7d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        // Lower case first: humantime would read `10M` as ten months.
        humantime::parse_duration(&text.trim().to_lowercase()).map(Self).map_err(|_| {
            refusal!(Invalid, "{text:?} is not a duration: give a number and a unit, such as 10m")
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&humantime::format_duration(self.0).to_string())
    }
}

serde_as_text!(Span);

/// A [`Span`] after which something is done, or `never`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay(pub Option<Duration>);

impl FromStr for Delay {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("never") {
            return Ok(Self(None));
        }
        let Span(span) = text.parse().map_err(|why| refusal!(Invalid, "{why}, or \"never\""))?;
        Ok(Self(Some(span)))
    }
}

impl fmt::Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(span) => Span(span).fmt(f),
            None => f.pad("never"),
        }
    }
}

serde_as_text!(Delay);

/// Lets a TOML file give an amount as text or as a bare number, checked by `FromStr` either way.
macro_rules! deserialize_amounts {
    ($($type:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
                let text = match toml::Value::deserialize(value)? {
                    toml::Value::String(text) => text,
                    other => other.to_string(),
                };
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

deserialize_amounts!(Size, Fuel, Vcores);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_means_the_same() {
        for text in ["64MiB", "64M", "64mb", "64 MiB", "0.0625GiB", "65536k"] {
            assert_eq!(text.parse(), Ok(Size(64 * MIB)), "{text}");
        }
        for text in ["64", "", "MiB", "-1M", "64 parsecs", "99999999P"] {
            assert!(text.parse::<Size>().unwrap_err().message.contains("64MiB"), "{text}");
        }
        assert_eq!([Size(64 * MIB), Size(3 * GIB / 2)].map(|s| s.to_string()), ["64MiB", "1.5GiB"]);
    }

    #[test]
    fn fuel_vcores_and_spans_are_exact() {
        assert_eq!("5G".parse(), Ok(Fuel(5_000_000_000)));
        assert_eq!(Fuel(1_500_000).to_string(), "1500K");
        assert_eq!("0.001".parse(), Ok(Vcores(1)));
        assert!("0.0005".parse::<Vcores>().is_err());
        assert_eq!("10M".parse(), Ok(Span(Duration::from_secs(600))));
        assert!("10".parse::<Span>().is_err());
    }
}
