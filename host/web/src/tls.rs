//! The certificate for HTTPS. The cluster's own are Ed25519, which browsers do not accept.

use std::{fs, path::Path, sync::Arc};

use creel_model::{Context, Result, refusal};
use rcgen::{CertificateParams, DnType, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::TlsAcceptor;

pub fn from_files(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let load = || -> Result<_, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_file_iter(chain)?.collect::<Result<_, _>>()?;
        #[expect(deprecated, reason = "the post-quantum provider needs a far longer C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        Ok(rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?)
    };
    load().map(|config| Arc::new(config).into()).map_err(|error| {
        refusal!(
            Invalid,
            "could not serve HTTPS with {} and {}: {error}\n\
             help: `--http-cert` takes a PEM certificate chain, and `--http-key` its PEM key",
            chain.display(),
            key.display()
        )
    })
}

/// Loads or makes a certificate for `host`. It is kept until the host changes, so that a user need
/// tell a browser to trust it only once.
pub fn self_signed(dir: &Path, host: &str) -> Result<TlsAcceptor> {
    let chain_file = dir.join("http-cert.pem");
    let key_file = dir.join("http-key.pem");
    let heading = format!("Self-signed, for {host}\n");
    if fs::read_to_string(&chain_file).is_ok_and(|text| text.starts_with(&heading))
        && let Ok(acceptor) = from_files(&chain_file, &key_file)
    {
        return Ok(acceptor);
    }
    let make = || {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let names = [host.trim_matches(['[', ']']), "localhost", "127.0.0.1"];
        let mut params = CertificateParams::new(names.map(String::from))?;
        params.distinguished_name.push(DnType::CommonName, format!("Creel at {host}"));
        params.self_signed(&key).map(|certificate| (certificate.pem(), key.serialize_pem()))
    };
    let (certificate, key) = make().context(|| format!("make a certificate for {host}"))?;
    creel_os::write_private(&key_file, key.as_bytes())?;
    creel_os::write_private(&chain_file, (heading + &certificate).as_bytes())?;
    from_files(&chain_file, &key_file)
}
