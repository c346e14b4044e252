//! The certificate authorities with which Landfall stands in for a server or for cert-manager.
//!
//! An authority's private key stays in memory and must never be written anywhere.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::client::api::tls_provider;
use crate::util::error::{Context, Result};

const ERROR_CONTEXT: &str = "making a certificate";

/// A self-signed certificate authority that issues server certificates on demand.
pub struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl CertificateAuthority {
    pub fn new() -> Result<Self> {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        // Python refuses an authority without this, and a certificate that does not name its key.
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        parameters
            .distinguished_name
            .push(DnType::CommonName, "Landfall");

        let key = KeyPair::generate().context(ERROR_CONTEXT)?;
        let issuer = CertifiedIssuer::self_signed(parameters, key).context(ERROR_CONTEXT)?;
        Ok(Self { issuer })
    }

    /// Returns the certificate that clients have to trust.
    pub fn certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    /// Issues a certificate for `hosts`, which are DNS names or IP addresses.
    pub fn issue(&self, hosts: &[&str]) -> Result<(Certificate, KeyPair)> {
        let key = KeyPair::generate().context(ERROR_CONTEXT)?;
        let hosts: Vec<String> = hosts.iter().copied().map(String::from).collect();
        let mut parameters = CertificateParams::new(hosts).context(ERROR_CONTEXT)?;
        parameters.use_authority_key_identifier_extension = true;
        let certificate = parameters
            .signed_by(&key, &self.issuer)
            .context(ERROR_CONTEXT)?;
        Ok((certificate, key))
    }

    /// Returns the settings of a TLS server that presents a new certificate for `hosts`.
    pub fn server_config(&self, hosts: &[&str]) -> Result<Arc<ServerConfig>> {
        let (certificate, key) = self.issue(hosts)?;
        let private_key = PrivatePkcs8KeyDer::from(key.serialize_der());

        let config = ServerConfig::builder_with_provider(tls_provider().into())
            .with_safe_default_protocol_versions()
            .context(ERROR_CONTEXT)?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], private_key.into())
            .context(ERROR_CONTEXT)?;
        Ok(Arc::new(config))
    }
}
