//! `dns.block`: lookups that get no answer.
//!
//! Names are spared by their place in a UDP question, so no file changes and nothing needs an undo.

use std::time::SystemTime;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::document::OneOrMany;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::words::count;

use super::files::Found;
use super::names;
use crate::linux::net::dropping::{DOOMED, NOWHERE, OWNER_TABLES};
use crate::linux::net::nft::{Draft, End, Family, Hook, Is, Meta, Rule, Tables};
use crate::linux::net::packets::{GRACE, Packets};
use crate::linux::net::stack::{Interface, Stack};
use crate::linux::requirements;

const PORT: u16 = 53;
/// Before address translation at -100, by which Docker moves its resolver to another port.
const PRIORITY: i32 = -300;
/// The headers of UDP and DNS come before the name.
const NAME_OFFSET: usize = 8 + 12;
/// The most bytes that one test compares.
const STRIDE: usize = 16;
/// All rules go to the kernel in one message, which holds about this many tests.
const MOST_TESTS: usize = 900;
const LOOKUPS: &str = "lookups";

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Block {
    /// Host names that go on resolving over UDP, alone or with a search domain. Names below them do not.
    except: Option<OneOrMany<String>>,
    /// Make lookups fail at once, in place of silence.
    #[serde(default)]
    reject: bool,
}

pub(crate) struct Lookups {
    stack: Stack,
    interfaces: Vec<Interface>,
    /// Every form in which a spared name may be asked for.
    spared: Vec<String>,
}

impl Rule {
    /// A UDP packet's question is about `name`, in any case.
    fn asks_for(self, name: &str) -> Self {
        let labels = name.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
        let encoded: Vec<u8> = labels.chain([0]).collect();
        encoded.chunks(STRIDE).enumerate().fold(self, |rule, (index, part)| {
            // No label is as long as a letter's code, so a length is never taken for one.
            let mask: Vec<u8> =
                part.iter().map(|byte| if byte.is_ascii_alphabetic() { !0x20 } else { !0 }).collect();
            let loaded = rule.load(2, (NAME_OFFSET + index * STRIDE) as u32, part.len());
            loaded.mask(&mask).compare(Is::Equal, &part.to_ascii_uppercase())
        })
    }
}

/// What the resolver may append to a name. With no file to read, it has none.
fn search_domains(stack: &Stack) -> Vec<String> {
    let content = Found::at(stack.container.as_ref(), "/etc/resolv.conf").and_then(|found| found.read());
    let text = String::from_utf8_lossy(&content.unwrap_or_default()).into_owned();
    let last =
        text.lines().rev().find_map(|line| line.strip_prefix("search").or(line.strip_prefix("domain")));
    last.unwrap_or_default().split_whitespace().take(MOST_TESTS).map(names::normal).collect()
}

impl Block {
    fn except(&self) -> &[String] {
        self.except.as_ref().map_or(&[], |names| &names.0)
    }

    /// As in `dropping`, a packet vanishes `at_devices` so that its sender is not told.
    fn draft(&self, lookups: &Lookups, end: Option<SystemTime>, at_devices: bool) -> Draft {
        let mut draft = Draft::new();
        let rule = Rule::default;
        let mut actions = vec![rule().count()];
        if self.reject {
            actions.extend([rule().reject_with_reset(), rule().reject_as_unreachable()]);
        } else if at_devices {
            for device in &lookups.interfaces {
                let vanish = rule().meta(Meta::Priority, Is::Equal, DOOMED).forward_to(NOWHERE);
                let hook = Hook::Egress(&device.name, -1);
                draft.chain(Family::Netdev, &format!("leave-{}", device.index), Some(hook), [vanish]);
                actions.push(
                    rule().meta(Meta::OutInterface, Is::Equal, device.index).set_priority(DOOMED).pass(),
                );
            }
        }
        draft.chain(Family::Inet, LOOKUPS, None, actions.into_iter().chain([rule().discard()]));
        let spared = lookups.spared.iter().map(|name| rule().asks_for(name).pass());
        draft.chain(Family::Inet, "questions", None, spared.chain([rule().go_to(LOOKUPS)]));
        let chosen =
            [(libc::IPPROTO_UDP, "questions"), (libc::IPPROTO_TCP, LOOKUPS)].map(|(protocol, chain)| {
                rule().transport(protocol).port(End::Destination, [PORT; 2]).go_to(chain)
            });
        let ended = end.map(|end| rule().after(end).pass());
        draft.chain(Family::Inet, "out", Some(Hook::Output(PRIORITY)), ended.into_iter().chain(chosen));
        draft
    }
}

#[async_trait]
impl Kind for Block {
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
    const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL];
    type Target = Lookups;
    type Undo = ();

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

    async fn plan(&self, site: &Site) -> Result<Plan<Lookups>, Error> {
        let stack = Stack::of(site).await?;
        let interfaces = stack.interfaces().map_err(|error| stack.explain("netlink", &error))?;
        let mut spared = names::distinct(self.except());
        let domains = search_domains(&stack);
        for name in spared.clone() {
            let forms = domains.iter().map(|domain| format!("{name}.{domain}"));
            spared.extend(forms.filter(|form| names::is_host_name(form)));
        }
        if spared.iter().map(|name| (name.len() + 2).div_ceil(STRIDE) + 1).sum::<usize>() > MOST_TESTS {
            return Err(Error::failed(format!(
                "with the search domains of {}, `except` comes to {} names, which is too many\nhelp: list fewer",
                stack.describe(),
                spared.len()
            )));
        }
        let needs = stack.needs();
        let description = format!("the lookups of {}", stack.describe());
        Ok(Plan { needs, ..Plan::new(Lookups { stack, interfaces, spared }, description) })
    }

    async fn start(&self, lookups: Lookups, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let end = cx.site.duration.map(|duration| SystemTime::now() + duration + GRACE);
        let install = |at_devices| self.draft(&lookups, end, at_devices).install(&lookups.stack);
        let tables = install(true).or_else(|_| install(false));
        let tables = Some(tables.map_err(|error| lookups.stack.explain(OWNER_TABLES, &error))?);
        Ok(Box::new(Blocking { stack: lookups.stack, tables, rejects: self.reject, blocked: 0, loss: None }))
    }
}

struct Blocking {
    stack: Stack,
    /// `None` once it has stopped.
    tables: Option<Tables>,
    rejects: bool,
    blocked: u64,
    loss: Option<String>,
}

#[async_trait]
impl Active for Blocking {
    async fn observe(&mut self) -> Option<String> {
        let counters = self.tables.as_ref().and_then(|tables| tables.counters(Family::Inet, LOOKUPS).ok());
        self.blocked = counters.and_then(|counters| counters.first().copied()).unwrap_or(self.blocked);
        self.loss = self.stack.loss();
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
