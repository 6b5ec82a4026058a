//! k8s_probes
