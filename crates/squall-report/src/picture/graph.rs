//! What a picture shows, before anything has a place.

use super::Standing;

#[derive(Default)]
pub(super) struct Graph {
    /// The command that made it, such as `squall map`.
    pub(super) command: &'static str,
    pub(super) name: String,
    pub(super) summary: String,
    pub(super) nodes: Vec<Node>,
    /// Each finding's mark and heading.
    pub(super) findings: Vec<(Mark, String)>,
    /// What could not be seen or was not tried, in sentences.
    pub(super) doubts: Vec<String>,
    /// How to read the figures.
    pub(super) notes: Vec<String>,
}

/// A program, a service or a dependency.
#[derive(Default)]
pub(super) struct Node {
    pub(super) name: String,
    /// Its address, or what it is.
    pub(super) detail: String,
    pub(super) marks: Vec<Mark>,
    /// The calls that it gets.
    pub(super) calls: Vec<Call>,
}

/// The calls through one proxy. Its figures are those of all its callers together.
#[derive(Default)]
pub(super) struct Call {
    pub(super) proxy: String,
    /// Indexes of nodes. It is empty if no call was seen.
    pub(super) callers: Vec<usize>,
    /// Those of `callers` that were first seen under a fault.
    pub(super) callers_under_fault: Vec<usize>,
    pub(super) standing: Option<Standing>,
    /// The protocol and the rate.
    pub(super) facts: String,
    pub(super) remarks: Vec<String>,
    pub(super) marks: Vec<Mark>,
}

impl Call {
    pub(super) fn add_caller(&mut self, from: usize, is_under_fault: bool) {
        if !self.callers.contains(&from) {
            self.callers.push(from);
            self.callers_under_fault.extend(is_under_fault.then_some(from));
        } else if !is_under_fault {
            self.callers_under_fault.retain(|other| *other != from);
        }
    }

    /// The callers whose arrows are dashed although the dependency as a whole is no fallback.
    pub(super) fn dashed_callers(&self) -> &[usize] {
        if self.standing == Some(Standing::Fallback) { &[] } else { &self.callers_under_fault }
    }
}

/// The number of a finding, from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Mark {
    pub(super) number: usize,
    pub(super) is_accepted: bool,
}

/// One arrow, from a node to one of the calls of another.
#[derive(Clone, Copy)]
pub(super) struct Arrow {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) call: usize,
    pub(super) standing: Option<Standing>,
}

impl Graph {
    pub(super) fn calls(&self) -> impl Iterator<Item = &Call> {
        self.nodes.iter().flat_map(|node| &node.calls)
    }

    /// The arrows in the order of their standings.
    pub(super) fn arrows(&self) -> Vec<Arrow> {
        let mut arrows = Vec::new();
        for (to, node) in self.nodes.iter().enumerate() {
            for (call, each) in node.calls.iter().enumerate() {
                arrows.extend(each.callers.iter().map(|from| Arrow {
                    from: *from,
                    to,
                    call,
                    standing: if each.dashed_callers().contains(from) {
                        Some(Standing::Fallback)
                    } else {
                        each.standing
                    },
                }));
            }
        }
        arrows.sort_by_key(|arrow| arrow.standing);
        arrows
    }

    /// Whether a reader could be in doubt about who makes a call.
    pub(super) fn has_several_callers(&self) -> bool {
        let mut callers = self.calls().flat_map(|call| &call.callers);
        callers.next().is_some_and(|first| callers.any(|other| other != first))
    }

    /// The nodes in depth-first order: each caller, and then what it calls. The second list is the order in which the
    /// walk left them, so every arrow that closes no cycle points to an earlier node of it.
    pub(super) fn walk(&self) -> (Vec<usize>, Vec<usize>) {
        let mut callees = vec![Vec::new(); self.nodes.len()];
        self.arrows().iter().rev().for_each(|arrow| callees[arrow.from].push(arrow.to));
        let mut starts: Vec<usize> = (0..self.nodes.len()).collect();
        let is_called = |node: usize| self.nodes[node].calls.iter().any(|call| !call.callers.is_empty());
        starts.sort_by_key(|node| (callees[*node].is_empty(), is_called(*node)));
        let (mut entered, mut left) = (Vec::new(), Vec::new());
        let mut is_seen = vec![false; self.nodes.len()];
        for start in starts {
            let (mut path, mut next) = (Vec::new(), Some(start));
            loop {
                match next {
                    Some(node) if !std::mem::replace(&mut is_seen[node], true) => {
                        entered.push(node);
                        path.push(node);
                    }
                    Some(_) => {}
                    None => left.extend(path.pop()),
                }
                let Some(last) = path.last() else { break };
                next = callees[*last].pop();
            }
        }
        (entered, left)
    }
}
