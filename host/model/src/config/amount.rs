//! Parts of a cluster, as a configuration gives them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, de};

use crate::units::{Size, Vcores};
use crate::{Refusal, Resource, Result, refusal, serde_as_text};

/// From `0%` to `100%`, held in millionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Percent(pub u32);

impl Percent {
    pub const ALL: Self = Self(1_000_000);

    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(Self::ALL.0)
    }

    /// This part of `whole`, rounded down.
    pub fn of(self, whole: Resource) -> Resource {
        let part = |all| (u128::from(all) * u128::from(self.0) / u128::from(Self::ALL.0)) as u64;
        whole.zip(whole, |all, _| part(all))
    }
}

impl FromStr for Percent {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        (text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok()))
            .filter(|number| (0.0..=100.0).contains(number))
            .map(|number| Self((number * 10_000.0).round() as u32))
            .ok_or_else(|| {
                refusal!(Invalid, "{text:?} is not a percentage from \"0%\" to \"100%\"")
            })
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 10_000.0)
    }
}

serde_as_text!(Percent);

/// `{ cpu = 8, memory = "32GiB" }`: some of a [`Resource`]'s dimensions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quantities {
    pub cpu: Option<Vcores>,
    pub memory: Option<Size>,
    pub disk: Option<Size>,
}

impl Quantities {
    /// Takes the dimensions that are left out from `rest`.
    pub fn or(self, rest: Resource) -> Resource {
        Resource {
            millicores: self.cpu.map_or(rest.millicores, |cpu| cpu.0),
            memory: self.memory.map_or(rest.memory, |size| size.0),
            disk: self.disk.map_or(rest.disk, |size| size.0),
        }
    }
}

/// A guarantee or a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Part(Percent),
    Fixed(Quantities),
}

impl Amount {
    /// A percentage is of `whole`, and so is a dimension that a fixed amount leaves out.
    pub fn of(self, whole: Resource) -> Resource {
        match self {
            Self::Part(percent) => percent.of(whole),
            Self::Fixed(quantities) => quantities.or(whole),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Quantities { cpu, memory, disk } = match *self {
            Self::Part(percent) => return percent.fmt(f),
            Self::Fixed(quantities) => quantities,
        };
        let parts = [
            cpu.map(Vcores::counted),
            memory.map(|memory| memory.to_string()),
            disk.map(|disk| format!("{disk} of disk")),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> de::Visitor<'de> for Either {
            type Value = Amount;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(r#"a percentage such as "60%", or { cpu = 8, memory = "32GiB" }"#)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Amount, E> {
                let unfit = |_| E::invalid_value(de::Unexpected::Str(text), &self);
                text.parse().map(Amount::Part).map_err(unfit)
            }

            fn visit_map<M: de::MapAccess<'de>>(self, map: M) -> Result<Amount, M::Error> {
                let given = Quantities::deserialize(de::value::MapAccessDeserializer::new(map))?;
                if given == Quantities::default() {
                    return Err(de::Error::invalid_length(0, &self));
                }
                Ok(Amount::Fixed(given))
            }
        }

        value.deserialize_any(Either)
    }
}
