//! Squall's model: scenarios, the fault contract, policy, events and the judge
