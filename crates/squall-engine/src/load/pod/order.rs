//! Turns a load into an order for a generator in a pod, and that order into a generator.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use squall_core::address::WebUrl;
use squall_core::load::remote::{Order, OrderedRequest, VERSION};
use squall_core::policy::Grants;
use squall_core::scenario::{HttpCheck, Traffic};
use squall_core::secrets::Text;
use squall_core::web::{Headers, Redirects};
use squall_core::{Error, failed};
use squall_http::tls::read_ca_file;

use crate::load::builtin::{Builtin, Schedule};
use crate::load::call::{Call, Origins};
use crate::load::errand::Errand;
use crate::load::vigil::Vigil;
use crate::writes::Book;

/// `addresses` has that of each request's Service.
pub(super) fn write(
    traffic: &Traffic,
    schedule: Schedule,
    addresses: Vec<SocketAddr>,
    folder: &Path,
) -> Result<Order, Error> {
    let Schedule { pace, timeout, max_in_flight, weights, baseline, seed } = schedule;
    let checks = traffic.requests.iter().flat_map(|request| request.action.checks());
    let requests = checks.zip(addresses).zip(weights).map(|((check, address), weight)| OrderedRequest {
        url: check.url.expose().to_string(),
        address,
        method: check.method.0.to_string(),
        headers: check.headers.expose(),
        body: check.body.as_ref().map(|body| body.expose().to_owned()),
        statuses: check.statuses.iter().map(ToString::to_string).collect(),
        weight,
    });
    let certificates = traffic.ca_file.as_ref().map(|file| read_ca_file(&folder.join(file.expose())));
    Ok(Order {
        version: VERSION.to_owned(),
        pace,
        timeout,
        max_in_flight,
        baseline,
        seed,
        requests: requests.collect(),
        certificates: certificates.transpose()?,
    })
}

fn check_of(request: &OrderedRequest) -> Option<HttpCheck> {
    let mut headers = Headers::default();
    for (name, value) in &request.headers {
        headers.0.append(name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?);
    }
    Some(HttpCheck {
        url: WebUrl::from_url(request.url.parse().ok()?, String::new())?,
        method: request.method.parse().ok()?,
        headers,
        body: request.body.as_deref().map(Text::from),
        ca_file: None,
        statuses: request.statuses.iter().map(|status| status.parse().ok()).collect::<Option<_>>()?,
        // A redirect is judged by its status. Following it could lead outside the Services that were granted.
        redirects: Redirects::Expected,
        body_rules: Default::default(),
        json_rules: Vec::new(),
    })
}

pub(super) fn read(order: Order) -> Result<Builtin, Error> {
    let Order { version, pace, timeout, max_in_flight, baseline, seed, requests, certificates } = order;
    if version != VERSION {
        return Err(failed!("it is Squall {VERSION}, not {version}"));
    }
    let mut origins = Origins::default();
    let mut errands = Vec::new();
    for request in &requests {
        let check = check_of(request).ok_or(failed!("it cannot read one of the requests"))?;
        origins.pin(check.url.expose(), request.address, certificates.as_deref().unwrap_or_default())?;
        let book = Arc::new(Book::unkept()?);
        let call = Call::new(&check, book, &mut origins, Path::new("/"), &Grants::default())?;
        errands.push(Errand::Single(Box::new(call)));
    }
    let weights = requests.iter().map(|request| request.weight).collect();
    let schedule = Schedule { pace, timeout, max_in_flight, weights, baseline, seed };
    Ok(Builtin::new(schedule, errands, origins.into_callees(), Some(Vigil::Thread)))
}
