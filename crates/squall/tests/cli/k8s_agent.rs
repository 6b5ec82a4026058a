//! k8s_agent
