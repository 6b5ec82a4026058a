//! Turns the path of a request into its route, which holds no id and no secret.

use crate::secrets::is_secret_key;

const MOST_SEGMENTS: usize = 6;
const LONGEST_WORD: usize = 24;
const LONGEST_GRPC_PATH: usize = 200;

pub fn route_of(path: &str, is_grpc: bool) -> String {
    if is_grpc
        && path.len() <= LONGEST_GRPC_PATH
        && path.chars().all(|c| c.is_ascii_alphanumeric() || "/._".contains(c))
    {
        return path.to_owned();
    }
    // A request to a forward proxy has a whole URL, which may hold credentials.
    let path =
        path.split_once("://").map_or(path, |(_, rest)| rest.find('/').map_or("/", |start| &rest[start..]));
    let mut follows_a_secret_key = false;
    let mut segments = path.split('/').map(|segment| {
        let is_hidden = std::mem::replace(&mut follows_a_secret_key, is_secret_key(segment));
        if segment.is_empty() || (is_word(segment) && !is_hidden) { segment } else { "{id}" }
    });
    let route = segments.by_ref().take(MOST_SEGMENTS + 1).collect::<Vec<_>>().join("/");
    if segments.next().is_some() { route + "/…" } else { route }
}

/// Whether a segment reads as a name that a programmer chose, such as `payment_intents`, `getUser` or `v2`.
fn is_word(segment: &str) -> bool {
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    let capitals = segment.bytes().filter(u8::is_ascii_uppercase).count();
    segment.len() <= LONGEST_WORD
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        && (digits == 0
            || (digits == 1 && segment.len() <= 6 && !segment.starts_with(|c: char| c.is_ascii_digit())))
        && capitals <= 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_secrets_leave_the_path() {
        for (path, route) in [
            ("/", "/"),
            ("/v1/payment_intents/pi_3MtwBw/confirm", "/v1/payment_intents/{id}/confirm"),
            ("/users/7/getOrders.json", "/users/{id}/getOrders.json"),
            ("/services/T000/B000/XXXXXXXXXXXXXXXXXXXXXXXX", "/services/{id}/{id}/{id}"),
            ("/bot123:abc/send", "/{id}/send"),
            ("/reset/token/plainword", "/reset/token/{id}"),
            ("/mail/me@example.com", "/mail/{id}"),
            ("http://me:pass@host/a", "/a"),
            ("/a/b/c/d/e/f/g", "/a/b/c/d/e/f/…"),
        ] {
            assert_eq!(route_of(path, false), route);
        }
        assert_eq!(route_of("/shop.v1.PaymentService/Charge", true), "/shop.v1.PaymentService/Charge");
    }
}
