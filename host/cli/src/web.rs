//! The daemons' `--http` options, and `creel ui`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use creel_client::Client;
use creel_model::Result;
use creel_model::units::Span;
use creel_model::wire::{CreateLink, SignInLink};
use creel_rpc::Calls;
use creel_web::HttpListener;

use crate::{address::socket_address, terminal};

#[derive(clap::Args)]
#[command(next_help_heading = "HTTP")]
pub struct HttpArgs {
    /// Where to serve the web UI, REST, metrics and health; beyond loopback it is HTTPS [default:
    /// a free loopback port for a manager, and none for a node]
    #[arg(long, value_name = "IP:PORT", value_parser = socket_address)]
    http: Option<SocketAddr>,
    /// A PEM certificate chain for HTTPS [default: a self-signed one, DIR/http-cert.pem]
    #[arg(long, value_name = "FILE", requires_all = ["http", "http_key"])]
    http_cert: Option<PathBuf>,
    /// That certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "http_cert")]
    http_key: Option<PathBuf>,
    /// Where browsers reach it, if that is through a proxy or by another name
    #[arg(long, value_name = "URL", requires = "http")]
    http_url: Option<String>,
}

impl HttpArgs {
    pub async fn bind(&self, dir: &Path) -> Result<HttpListener> {
        HttpListener::bind(creel_web::HttpOptions {
            dir: dir.into(),
            address: self.http,
            url: self.http_url.clone(),
            certificate: self.http_cert.clone().zip(self.http_key.clone()),
        })
        .await
    }

    pub async fn bind_if_asked(&self, dir: &Path) -> Result<Option<HttpListener>> {
        match self.http {
            Some(_) => self.bind(dir).await.map(Some),
            None => Ok(None),
        }
    }
}

pub async fn print_link(client: &Client) -> Result<()> {
    let link = client.manager().call(CreateLink).await?;
    terminal::print(creel_web::link_url(&link))?;
    terminal::say(format!("the link signs you in once, within {}", Span(SignInLink::LIFE)));
    if let Some(address) = link.web.strip_prefix("http://")
        && let Some((_, port)) = address.rsplit_once(':')
    {
        terminal::say(format!(
            "it opens on the manager's machine, or from another after `ssh -L {port}:{address} \
             MANAGER`"
        ));
    }
    Ok(())
}
