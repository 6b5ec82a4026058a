//! What the steps of a flow pass on to each other: cookies and captured values. The redactor is told of each.

use std::sync::Arc;

use cookie_store::{CookieStore, RawCookie};
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use squall_core::Error;
use squall_core::scenario::{Answered, Step, Variables, spellings};
use squall_core::secrets::Redactor;
use url::Url;

use super::exchange::Answer;

pub(super) struct Session {
    jar: CookieStore,
    variables: Variables,
    redactor: Arc<Redactor>,
}

impl Session {
    pub(super) fn new(redactor: &Arc<Redactor>) -> Self {
        Self { jar: CookieStore::default(), variables: Variables::new(), redactor: Arc::clone(redactor) }
    }

    pub(super) fn variables(&self) -> &Variables {
        &self.variables
    }

    /// Takes the cookies and values of a login. The redactor hears of them again, since it keeps only the newest.
    pub(super) fn adopt(&mut self, login: &Self) {
        let cookies = self.jar.iter_unexpired().chain(login.jar.iter_unexpired()).cloned();
        let Ok(jar) = CookieStore::from_cookies(cookies.map(Ok::<_, std::convert::Infallible>), false);
        self.jar = jar;
        login.jar.iter_unexpired().for_each(|cookie| hide(&self.redactor, cookie.value_trimmed()));
        login.variables.iter().for_each(|(name, value)| self.set(name, value.clone()));
    }

    fn set(&mut self, name: &str, value: String) {
        hide(&self.redactor, &value);
        self.variables.insert(name.to_owned(), value);
    }

    /// Adds the jar's cookies to those that a request has of its own.
    pub(super) fn add_cookies(&self, url: &Url, headers: &mut HeaderMap) {
        let own = headers.get_all(COOKIE).into_iter().map(|own| own.as_bytes().to_vec());
        let stored =
            self.jar.get_request_values(url).map(|(name, value)| format!("{name}={value}").into_bytes());
        let all = own.chain(stored).collect::<Vec<_>>().join(&b"; "[..]);
        if let Some(all) = HeaderValue::from_bytes(&all).ok().filter(|all| !all.is_empty()) {
            headers.insert(COOKIE, all);
        }
    }

    pub(super) fn keep_cookies(&mut self, url: &Url, headers: &HeaderMap) {
        let lines =
            headers.get_all(SET_COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let cookies = lines.filter_map(|line| RawCookie::parse(line.into_owned()).ok());
        let cookies = cookies.inspect(|cookie| hide(&self.redactor, cookie.value_trimmed()));
        self.jar.store_response_cookies(cookies, url);
    }

    pub(super) fn capture(&mut self, step: &Step, answer: &Answer) -> Result<(), Error> {
        for capture in &step.captures {
            let cookies: Vec<_> = self.jar.get_request_values(&answer.url).collect();
            let value = capture.take(&Answered {
                headers: &answer.headers,
                body: &answer.body,
                cookies: &cookies,
            })?;
            self.set(&capture.name, value);
        }
        Ok(())
    }
}

fn hide(redactor: &Redactor, secret: &str) {
    spellings(secret).for_each(|spelling| redactor.learn(&spelling));
}
