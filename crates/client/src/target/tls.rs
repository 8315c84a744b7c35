//! Which certificates to trust.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use rustls_platform_verifier::Verifier;
use url::Url;

use crate::transport::Tls;

const LARGEST_CA_FILE: u64 = 16 << 20;

#[derive(Clone, Default)]
pub enum Trust {
    #[default]
    System,
    /// The system's roots and those in this file.
    AlsoFile(PathBuf),
    Anyone,
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly with any C compiler")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub fn settings(url: &Url, trust: &Trust) -> Result<Tls> {
    let provider = crypto_provider();
    let verifier: Arc<dyn ServerCertVerifier> = match trust {
        Trust::System => Arc::new(
            Verifier::new(provider.clone()).context("cannot load this system's root certificates; pass --ca-cert")?,
        ),
        Trust::AlsoFile(path) => {
            let roots = read_certificates(path).with_context(|| format!("cannot use --ca-cert {}", path.display()))?;
            let verifier = Verifier::new_with_extra_roots(roots, provider.clone());
            Arc::new(
                verifier
                    .with_context(|| format!("--ca-cert {} is not a certificate in PEM or DER form", path.display()))?,
            )
        }
        Trust::Anyone => Arc::new(AcceptAnyone(provider.clone())),
    };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut config = builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    // HTTP/2 interleaves streams on one socket, where a kernel stamp no longer belongs to one reply.
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    Ok(Tls { config: Arc::new(config), name: ServerName::try_from(host).context("the host is not a valid TLS name")? })
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut std::io::Read::take(std::fs::File::open(path)?, LARGEST_CA_FILE), &mut bytes)?;
    if bytes.starts_with(&[0x30, 0x82]) {
        return Ok(vec![bytes.into()]);
    }
    // Editors add byte-order marks and indentation, and Windows saves UTF-16. PEM itself is only ASCII.
    bytes.retain(|byte| (1..128).contains(byte));
    let lines: Vec<&[u8]> = bytes.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii).collect();
    let certificates = CertificateDer::pem_slice_iter(&lines.join(&b'\n')).collect::<Result<Vec<_>, _>>()?;
    anyhow::ensure!(!certificates.is_empty(), "it holds no `BEGIN CERTIFICATE` block");
    Ok(certificates)
}

/// `--insecure`: the connection is still encrypted, to whoever answers.
#[derive(Debug)]
struct AcceptAnyone(Arc<CryptoProvider>);

impl ServerCertVerifier for AcceptAnyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
