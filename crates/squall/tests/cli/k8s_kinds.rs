//! k8s_kinds
