//! `dns.block`: lookups that get no answer.
//!
//! Names are spared by their place in a UDP question, so no file changes and nothing needs an undo.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::document::OneOrMany;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};

use crate::linux_kind::LinuxKind;
use crate::params::names;
use crate::params::packets::Packets;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Block {
    /// The host names that still resolve over UDP, with or without a search domain. Their subdomains are blocked.
    except: Option<OneOrMany<String>>,
    /// Make lookups fail at once, instead of leaving them unanswered.
    #[serde(default)]
    reject: bool,
}

impl Block {
    fn except(&self) -> &[String] {
        self.except.as_ref().map_or(&[], |names| &names.0)
    }
}

impl LinuxKind for Block {
    const ABOUT: About = About {
        name: "dns.block",
        summary: "Stop name lookups, silently or with a rejection",
        lands_when: "the kernel counted a lookup that it took away",
        impact: Impact::CutsOff,
        acts_on: Surface::Machine,
        only_disrupts: false,
        reversal: Reversal::InProcess,
        in_container: true,
        example: &[("except", "api.example.com")],
    };

    fn check(&self) -> Vec<Problem> {
        names::check("except", self.except())
    }

    fn declare(&self) -> Declaration {
        let verb = if self.reject { "reject" } else { "drop" };
        let summary = match names::distinct(self.except()).as_slice() {
            [] => format!("{verb} DNS lookups"),
            spared => format!("{verb} DNS lookups, except of {}", spared.join(", ")),
        };
        Packets::declare(summary, 100.0)
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::time::SystemTime;

    use async_trait::async_trait;
    use squall_core::fault::{Active, Context, Effect, Plan, Requirement, Site};
    use squall_core::words::count;
    use squall_core::{Error, failed};

    use super::*;
    use crate::linux::net::dns::files::ResolverFile;
    use crate::linux::net::dropping::{DROP_MARK, NO_INTERFACE, OWNER_TABLES};
    use crate::linux::net::namespace::{Interface, NetNamespace};
    use crate::linux::net::nft::{Cmp, End, Family, Hook, Meta, Rule, Ruleset, Tables};
    use crate::linux::net::session::SshSession;
    use crate::linux::net::target::GRACE;
    use crate::linux::requirements;
    use crate::linux_kind::Mechanism;

    const PORT: u16 = 53;
    /// The hook's priority, which is before the address translation at -100 by which Docker moves its resolver to
    /// another port.
    const PRIORITY: i32 = -300;
    /// The offset of the name in a question, after the UDP and DNS headers.
    const NAME_OFFSET: usize = 8 + 12;
    /// The most bytes that one test compares.
    const STRIDE: usize = 16;
    /// All rules go to the kernel in one message, which holds about this many tests.
    const MOST_TESTS: usize = 900;
    const LOOKUPS: &str = "lookups";

    #[async_trait]
    impl Mechanism for Block {
        const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL];
        type Target = Lookups;
        type Undo = ();

        async fn plan(&self, site: &Site) -> Result<Plan<Lookups>, Error> {
            let netns = NetNamespace::of(site).await?;
            let interfaces = netns.interfaces().map_err(|error| netns.explain("netlink", &error))?;
            let mut spared = names::distinct(self.except());
            let domains = search_domains(&netns);
            for name in spared.clone() {
                let forms = domains.iter().map(|domain| format!("{name}.{domain}"));
                spared.extend(forms.filter(|form| names::is_host_name(form)));
            }
            if spared.iter().map(|name| (name.len() + 2).div_ceil(STRIDE) + 1).sum::<usize>() > MOST_TESTS {
                return Err(failed!(
                    "with the search domains of {}, `except` comes to {} names, which is too many",
                    netns.describe(),
                    spared.len()
                )
                .with_help("list fewer"));
            }
            let needs = netns.needs();
            let description = format!("the lookups of {}", netns.describe());
            Ok(Plan { needs, ..Plan::new(Lookups { netns, interfaces, spared }, description) })
        }

        async fn start(&self, lookups: Lookups, cx: &Context) -> Result<Box<dyn Active>, Error> {
            let end = cx.site.duration.map(|duration| SystemTime::now() + duration + GRACE);
            let install = |at_devices| self.ruleset(&lookups, end, at_devices).install(&lookups.netns);
            let tables = install(true).or_else(|_| install(false));
            let tables = Some(tables.map_err(|error| lookups.netns.explain(OWNER_TABLES, &error))?);
            Ok(Box::new(Blocking {
                netns: lookups.netns,
                tables,
                rejects: self.reject,
                blocked: 0,
                loss: None,
            }))
        }
    }

    struct Blocking {
        netns: NetNamespace,
        /// The installed rules. `None` once the fault has stopped.
        tables: Option<Tables>,
        rejects: bool,
        blocked: u64,
        loss: Option<String>,
    }

    #[async_trait]
    impl Active for Blocking {
        async fn observe(&mut self) -> Option<String> {
            let counters =
                self.tables.as_ref().and_then(|tables| tables.counters(Family::Inet, LOOKUPS).ok());
            self.blocked = counters.and_then(|counters| counters.first().copied()).unwrap_or(self.blocked);
            self.loss = self.netns.loss();
            self.loss.clone()
        }

        async fn stop(&mut self) {
            self.observe().await;
            self.tables = None;
        }

        fn effect(&self) -> Effect {
            let verb = if self.rejects { "rejected" } else { "dropped" };
            let detail = match self.blocked {
                0 => "no lookup was sent that it would stop".to_owned(),
                blocked => format!("{verb} {} to port {PORT}", count(blocked, "packet")),
            };
            // It asks for no number of packets, only that there is one.
            let effect = Effect::measured(self.blocked > 0, 1.0, self.blocked as f64, "packets", detail);
            Effect { touched: Some(self.blocked), ..effect }.unless_lost(self.loss.as_deref())
        }
    }

    pub(crate) struct Lookups {
        netns: NetNamespace,
        interfaces: Vec<Interface>,
        /// Every form in which a spared name may be asked for.
        spared: Vec<String>,
    }

    impl Rule {
        /// Tests that a UDP packet's question is about `name`, in upper or lower case.
        fn asks_for(self, name: &str) -> Self {
            let labels =
                name.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
            let encoded: Vec<u8> = labels.chain([0]).collect();
            encoded.chunks(STRIDE).enumerate().fold(self, |rule, (index, part)| {
                // No label is as long as a letter's code, so a length is never taken for one.
                let mask: Vec<u8> =
                    part.iter().map(|byte| if byte.is_ascii_alphabetic() { !0x20 } else { !0 }).collect();
                let loaded = rule.load_transport((NAME_OFFSET + index * STRIDE) as u32, part.len());
                loaded.mask(&mask).compare(Cmp::Equal, &part.to_ascii_uppercase())
            })
        }
    }

    /// The domains that the resolver may append to a name. There are none if its file cannot be read.
    fn search_domains(netns: &NetNamespace) -> Vec<String> {
        let content =
            ResolverFile::at(netns.container.as_ref(), "/etc/resolv.conf").and_then(|found| found.read());
        let text = String::from_utf8_lossy(&content.unwrap_or_default()).into_owned();
        let last =
            text.lines().rev().find_map(|line| line.strip_prefix("search").or(line.strip_prefix("domain")));
        last.unwrap_or_default().split_whitespace().take(MOST_TESTS).map(names::normal).collect()
    }

    impl Block {
        /// Builds the rules. With `at_devices`, packets are dropped as they leave a device, so that their sender is not
        /// told.
        fn ruleset(&self, lookups: &Lookups, end: Option<SystemTime>, at_devices: bool) -> Ruleset {
            let mut ruleset = Ruleset::new();
            let rule = Rule::default;
            let mut actions = vec![rule().count()];
            if self.reject {
                actions.extend([rule().reject_with_reset(), rule().reject_as_unreachable()]);
            } else if at_devices {
                for device in &lookups.interfaces {
                    let vanish = rule().meta(Meta::Priority, Cmp::Equal, DROP_MARK).forward_to(NO_INTERFACE);
                    let hook = Hook::Egress(&device.name, -1);
                    ruleset.chain(Family::Netdev, &format!("leave-{}", device.index), Some(hook), [vanish]);
                    actions.push(
                        rule()
                            .meta(Meta::OutInterface, Cmp::Equal, device.index)
                            .set_priority(DROP_MARK)
                            .pass(),
                    );
                }
            }
            ruleset.chain(Family::Inet, LOOKUPS, None, actions.into_iter().chain([rule().discard()]));
            let spared = lookups.spared.iter().map(|name| rule().asks_for(name).pass());
            ruleset.chain(Family::Inet, "questions", None, spared.chain([rule().go_to(LOOKUPS)]));
            let chosen =
                [(libc::IPPROTO_UDP, "questions"), (libc::IPPROTO_TCP, LOOKUPS)].map(|(protocol, chain)| {
                    rule().transport(protocol).port(End::Destination, [PORT; 2]).go_to(chain)
                });
            let ended = end.map(|end| rule().after(end).pass());
            let session = SshSession::own().into_iter().flat_map(SshSession::tests).map(Rule::pass);
            let rules = ended.into_iter().chain(session).chain(chosen);
            ruleset.chain(Family::Inet, "out", Some(Hook::Output(PRIORITY)), rules);
            ruleset
        }
    }
}
