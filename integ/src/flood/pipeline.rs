//! HTTP pipelining, which no client library offers. The address of a test's own apiserver goes in, and connections come
//! out on which thousands of requests have been sent, and no answer read.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpSocket, TcpStream},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

/// These fit in the sockets' buffers, so sending them does not wait for the server to read them.
const REQUESTS_PER_CONNECTION: usize = 5000;

/// Opens `count` connections. On each it posts `body`, whose answer must be too large for the sockets' buffers, and then sends
/// small requests that have to wait behind that one.
pub(super) async fn send(
    address: SocketAddr,
    count: usize,
    route: &str,
    body: &str,
) -> Result<Vec<TlsStream<TcpStream>>> {
    let config = ClientConfig::builder_with_provider(service::crypto()).with_safe_default_protocol_versions()?;
    let config = config.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate)).with_no_client_auth();
    let connector = TlsConnector::from(Arc::new(config));

    let head = format!("POST {} HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", route, body.len());
    let requests = [head, body.to_owned(), "GET / HTTP/1.1\r\nHost:a\r\n\r\n".repeat(REQUESTS_PER_CONNECTION)].concat();

    let mut streams = Vec::new();
    for _ in 0..count {
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(4096)?;
        let stream = socket.connect(address).await?;
        let mut stream = connector.connect(ServerName::from(address.ip()), stream).await?;
        stream.write_all(requests.as_bytes()).await?;
        stream.flush().await?;
        streams.push(stream);
    }
    Ok(streams)
}

/// The flood does not care who answers it.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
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
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        service::crypto().signature_verification_algorithms.supported_schemes()
    }
}
