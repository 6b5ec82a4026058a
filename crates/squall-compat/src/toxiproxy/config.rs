//! The config file. Each proxy and each toxic in it stands alone, so a bad one keeps no other from starting.

use serde_json::Value;
use squall_core::words::quote;

use super::entry::{Entry, Settings};
use super::wire::{self, Error, Fields};
use super::{Server, ignored};

impl Server {
    /// Starts the proxies of a config file, with their toxics. Gives a warning for each thing that is not as written.
    pub async fn load(&mut self, config: &[u8]) -> Result<Vec<String>, squall_core::Error> {
        let listed = wire::parse_proxies(config).map_err(|error| squall_core::Error::failed(error.reason))?;
        let mut warnings = Vec::new();
        for (proxy, number) in listed.into_iter().zip(1..) {
            let name = proxy["name"].as_str().map_or_else(|| format!("number {number}"), quote);
            if let Err(error) = self.load_proxy(proxy, &mut warnings).await {
                warnings.push(format!("proxy {name} was not started: {}", error.reason));
            }
        }
        Ok(warnings)
    }

    async fn load_proxy(&mut self, mut written: Value, warnings: &mut Vec<String>) -> Result<(), Error> {
        let fields = Fields::of(written.clone(), "each proxy")?;
        let (name, settings) = Settings::read(&fields)?;
        let shown = quote(&name);
        if let Some(mut earlier) = self.proxies.remove(&name) {
            warnings.push(format!("proxy {shown} is listed more than once, and its last entry counts"));
            earlier.stop().await;
        }
        // It starts only once it has its toxics, so that no client gets past them.
        let home = self.options.home;
        let mut entry =
            Entry::configured(name.clone(), Settings { enabled: false, ..settings.clone() }, home).await?;
        let toxics = fields.get("toxics", "an array", Value::as_array).unwrap_or_else(|error| {
            warnings.push(format!("proxy {shown} has no toxics: {}", error.reason));
            None
        });
        for (toxic, number) in toxics.into_iter().flatten().zip(1..) {
            let seed = self.next_seed();
            match Fields::of(toxic.clone(), "each toxic").and_then(|fields| entry.add_toxic(&fields, seed)) {
                Ok(added) => warnings.extend(ignored::warnings(toxic, &added)),
                Err(error) => warnings
                    .push(format!("toxic number {number} of proxy {shown} was not added: {}", error.reason)),
            }
        }
        entry.change(settings, home).await?;
        warnings.extend(
            entry
                .upstream_problem()
                .map(|problem| format!("proxy {shown} turns every client away: {problem}")),
        );
        if let Some(keys) = written.as_object_mut() {
            keys.retain(|key, _| !key.eq_ignore_ascii_case("toxics"));
        }
        warnings.extend(ignored::warnings(&written, &entry.to_json()));
        self.proxies.insert(name, entry);
        Ok(())
    }
}
