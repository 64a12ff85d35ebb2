//! What a member keeps on disk to be known by: a user's profile, or a daemon's identity.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use bytes::Bytes;
use creel_model::{Context, Hash, Result, Time, refusal, refuse};
use serde::{Deserialize, Serialize};

use creel_auth::{Authority, Member, PrivateKey, Subject};
use creel_os::write_private;

/// A member's key and certificate, and where its managers are. It has no `Debug`, which would show
/// the keys.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Credentials {
    /// `HOST:PORT` of each manager.
    pub managers: Vec<String>,
    #[serde(with = "base64")]
    pub authority: Bytes,
    #[serde(with = "base64")]
    pub certificate: Bytes,
    /// The member's private key, in PEM.
    pub key: String,
    /// The authority's private key, which only a manager has.
    pub authority_key: Option<String>,
}

impl Credentials {
    /// A new key and its certificate, straight from the authority.
    pub fn issue(
        authority: &Authority,
        member: &Member,
        managers: Vec<String>,
        life: Duration,
    ) -> Result<Self> {
        let key = PrivateKey::generate();
        Ok(Self {
            managers,
            authority: authority.certificate().clone(),
            certificate: authority.issue(member, &key.public(), creel_os::now(), life)?,
            key: key.pem(),
            authority_key: (*member == Member::Manager).then(|| authority.key_pem()),
        })
    }

    pub fn load(path: &Path) -> Result<Self> {
        let shown = path.display();
        let reading = || format!("read {shown}");
        let text = creel_os::read_text(path)?;
        // The parser's own rendering quotes the line, which may hold a key.
        let credentials = toml::from_str(&text).map_err(|error: toml::de::Error| {
            refusal!(
                Invalid,
                "{shown} is not a Creel profile: {}\nhelp: `creel login TICKET` writes one",
                error.message()
            )
        })?;
        // A copy made by `cp` or `scp` is often readable by all, and nobody means it to be.
        let mode = fs::metadata(path).context(reading)?.permissions().mode();
        if mode & 0o077 != 0 && fs::set_permissions(path, PermissionsExt::from_mode(0o600)).is_err()
        {
            refuse!(Denied, "other users can read the key in {shown}\nhelp: chmod 600 {shown}");
        }
        Ok(credentials)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        write_private(path, self.to_toml()?.as_bytes())
    }

    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).context(|| "write a profile")
    }

    pub fn member(&self) -> Result<Member> {
        let member = Subject::of(&self.certificate)?.member;
        member.ok_or_else(|| refusal!(Invalid, "the profile's certificate is not from a cluster"))
    }

    /// What this member's tokens are bound to.
    pub fn key_hash(&self) -> Result<Hash> {
        Ok(Subject::of(&self.certificate)?.key.hash())
    }

    /// When half of the certificate's life has passed.
    pub fn renewal_due(&self) -> Result<Time> {
        let Subject { issued, expires, .. } = Subject::of(&self.certificate)?;
        Ok(issued + (expires - issued) / 2)
    }
}

mod base64 {
    use bytes::Bytes;
    use data_encoding::BASE64;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(text: D) -> Result<Bytes, D::Error> {
        let text = String::deserialize(text)?;
        BASE64.decode(text.as_bytes()).map(Bytes::from).map_err(D::Error::custom)
    }
}
