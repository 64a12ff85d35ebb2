//! Keys, certificates, and the authority that issues them.

use std::{fmt, str::FromStr, time::Duration};

use bytes::Bytes;
use creel_model::{Context, Hash, NodeName, Refusal, Result, Time, UserName, refusal};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PublicKeyData};
use serde::{Deserialize, Serialize};

/// Certificates start this long before they are issued, so that a slow clock accepts them.
const BACKDATE: Duration = Duration::from_secs(24 * 60 * 60);

/// Whom a certificate names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Member {
    Manager,
    Node(NodeName),
    User(UserName),
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manager => f.write_str("manager"),
            Self::Node(name) => write!(f, "node {name}"),
            Self::User(name) => write!(f, "user {name}"),
        }
    }
}

impl FromStr for Member {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(' ') {
            None if text == "manager" => Ok(Self::Manager),
            Some(("node", name)) => name.parse().map(Self::Node),
            Some(("user", name)) => name.parse().map(Self::User),
            _ => Err(refusal!(Invalid, "{text:?} names no member of a cluster")),
        }
    }
}

/// A public key, as a DER `SubjectPublicKeyInfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(Bytes);

impl PublicKey {
    /// What tokens are bound to.
    pub fn hash(&self) -> Hash {
        Hash::of(&self.0)
    }
}

/// What a certificate says, whether or not it is to be trusted.
pub struct Subject {
    pub member: Option<Member>,
    pub key: PublicKey,
    pub issued: Time,
    pub expires: Time,
}

impl Subject {
    pub fn of(certificate: &[u8]) -> Result<Self> {
        let (_, parsed) =
            x509_parser::parse_x509_certificate(certificate).context(|| "read a certificate")?;
        let name = parsed.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
        let time = |at: x509_parser::time::ASN1Time| {
            Time(0) + Duration::from_secs(at.timestamp().try_into().unwrap_or(0))
        };
        Ok(Self {
            member: name.and_then(|name| name.parse().ok()),
            key: PublicKey(Bytes::copy_from_slice(parsed.public_key().raw)),
            issued: time(parsed.validity().not_before) + BACKDATE,
            expires: time(parsed.validity().not_after),
        })
    }
}

/// A private Ed25519 key.
pub struct PrivateKey(KeyPair);

impl PrivateKey {
    pub fn generate() -> Self {
        Self(KeyPair::generate_for(&rcgen::PKCS_ED25519).expect("ring can make Ed25519 keys"))
    }

    pub fn from_pem(text: &str) -> Result<Self> {
        KeyPair::from_pem(text).map(Self).context(|| "read a private key")
    }

    pub fn pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn der(&self) -> Vec<u8> {
        self.0.serialize_der()
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.subject_public_key_info().into())
    }

    /// A certificate that proves nothing but possession of this key.
    pub fn self_signed(&self) -> Result<Bytes> {
        let signed = CertificateParams::default().self_signed(&self.0).context(|| "sign")?;
        Ok(signed.der().to_vec().into())
    }
}

/// The cluster's certificate authority.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: Bytes,
}

impl Authority {
    pub fn generate() -> Self {
        Self::with_key(PrivateKey::generate())
    }

    pub fn with_key(PrivateKey(key): PrivateKey) -> Self {
        let params = Self::params();
        let certificate = params.self_signed(&key).expect("a new key can sign").der().to_vec();
        Self { issuer: Issuer::new(params, key), certificate: certificate.into() }
    }

    pub fn from_parts(certificate: Bytes, key_pem: &str) -> Result<Self> {
        Ok(Self {
            issuer: Issuer::new(Self::params(), PrivateKey::from_pem(key_pem)?.0),
            certificate,
        })
    }

    fn params() -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Creel authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params
    }

    pub fn certificate(&self) -> &Bytes {
        &self.certificate
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// Certifies, in DER, that `key` is `member`'s.
    pub fn issue(
        &self,
        member: &Member,
        key: &PublicKey,
        now: Time,
        life: Duration,
    ) -> Result<Bytes> {
        let issuing = || format!("issue a certificate to {member}");
        let mut params = CertificateParams::new([member.server_name().into()]).context(issuing)?;
        params.distinguished_name.push(DnType::CommonName, member.to_string());
        params.not_before = time::OffsetDateTime::from(std::time::SystemTime::from(now)) - BACKDATE;
        params.not_after = std::time::SystemTime::from(now + life).into();
        let key = rcgen::SubjectPublicKeyInfo::from_der(&key.0).context(issuing)?;
        Ok(params.signed_by(&key, &self.issuer).context(issuing)?.der().to_vec().into())
    }
}

impl Member {
    /// The TLS name of this kind of member. A client that dials a manager accepts only a manager.
    pub fn server_name(&self) -> &'static str {
        match self {
            Self::Manager => "manager.creel.invalid",
            Self::Node(_) => "node.creel.invalid",
            Self::User(_) => "user.creel.invalid",
        }
    }
}
