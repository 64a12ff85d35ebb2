//! TLS for both ends of a connection.
//!
//! A dialler trusts the one authority whose certificate has the hash that it was given. A listener
//! lets anyone who holds a key finish the handshake and then asks who they are, so that a stranger
//! can present a ticket, and a member whose certificate has expired can be told so.

use std::sync::{Arc, RwLock};

use bytes::Bytes;
use creel_model::{Context, Hash, Result, refusal};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    client::{ResolvesClientCert, Resumption},
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    server::{ClientHello, ParsedCertificate, ResolvesServerCert},
    sign::CertifiedKey,
};

use creel_auth::{Member, PrivateKey, Subject};

/// Names the protocol's version, so that two which differ fail at the handshake.
const ALPN: &[u8] = creel_model::wire::PROTOCOL.as_bytes();

/// One member's side of TLS: whom it trusts, and what it presents.
#[derive(Debug)]
pub(crate) struct Tls {
    provider: Arc<CryptoProvider>,
    pin: Hash,
    presented: RwLock<Arc<CertifiedKey>>,
}

impl Tls {
    pub fn new(pin: Hash, key: &PrivateKey, chain: &[Bytes]) -> Result<Arc<Self>> {
        #[expect(deprecated, reason = "the post-quantum provider needs a far longer C build")]
        let mut provider = ring::default_provider();
        // Rustls would choose P-384 whatever the order here. That takes most of a handshake's time,
        // and X25519 is as strong as the Ed25519 keys that vouch for the exchange.
        provider.kx_groups = vec![ring::kx_group::X25519];
        let provider = Arc::new(provider);
        let chain = chain.iter().map(|certificate| certificate.to_vec().into()).collect();
        let key = PrivateKeyDer::Pkcs8(key.der().into());
        let presented = CertifiedKey::from_der(chain, key, &provider).context(|| "load the key")?;
        Ok(Arc::new(Self { provider, pin, presented: RwLock::new(Arc::new(presented)) }))
    }

    /// Presents a renewed certificate in handshakes from now on.
    pub fn replace_certificate(&self, certificate: &[u8]) {
        let mut presented = self.presented.write().expect("no panic while locked");
        Arc::make_mut(&mut presented).cert[0] = certificate.to_vec().into();
    }

    pub fn client(self: &Arc<Self>) -> QuicClientConfig {
        let mut config = rustls::ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("ring supports TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(self.clone());
        config.alpn_protocols = vec![ALPN.into()];
        config.resumption = Resumption::disabled();
        config.try_into().expect("ring has QUIC's initial cipher")
    }

    pub fn server(self: &Arc<Self>) -> QuicServerConfig {
        let mut config = rustls::ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("ring supports TLS 1.3")
            .with_client_cert_verifier(self.clone())
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![ALPN.into()];
        config.send_tls13_tickets = 0;
        config.try_into().expect("ring has QUIC's initial cipher")
    }

    /// The member that a peer's chain certifies.
    pub fn member(&self, leaf: &CertificateDer, rest: &[CertificateDer]) -> Result<Member> {
        let subject = Subject::of(leaf)?;
        let stranger = || {
            refusal!(
                Denied,
                "this key is not one of the cluster's\n\
                 help: ask an administrator for a ticket from `creel admin invite`"
            )
        };
        match self.verify_chain(leaf, rest, UnixTime::now()) {
            Ok(()) => subject.member.ok_or_else(stranger),
            Err(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext { .. })) => {
                Err(refusal!(
                    Denied,
                    "the certificate expired at {}\n\
                     help: ask an administrator for a new ticket from `creel admin invite`",
                    subject.expires
                ))
            }
            Err(_) => Err(stranger()),
        }
    }

    fn verify_chain(
        &self,
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let authority = rest.iter().find(|certificate| Hash::of(certificate) == self.pin);
        let mut roots = RootCertStore::empty();
        roots.add(authority.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let algorithms = self.provider.signature_verification_algorithms.all;
        let leaf = ParsedCertificate::try_from(leaf)?;
        rustls::client::verify_server_cert_signed_by_trust_anchor(
            &leaf,
            &roots,
            &[],
            now,
            algorithms,
        )
    }

    fn presented(&self) -> Option<Arc<CertifiedKey>> {
        Some(self.presented.read().expect("no panic while locked").clone())
    }
}

/// The methods by which either verifier checks that the peer holds its certificate's key.
macro_rules! proof_of_possession {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            rustls::crypto::verify_tls13_signature(message, certificate, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }
    };
}

impl ServerCertVerifier for Tls {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.verify_chain(leaf, rest, now)?;
        rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    proof_of_possession!();
}

impl ClientCertVerifier for Tls {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    /// Accepts any certificate. [`Tls::member`] checks it after the handshake.
    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    proof_of_possession!();
}

impl ResolvesClientCert for Tls {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.presented()
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl ResolvesServerCert for Tls {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.presented()
    }
}
