//! Small state that Squall keeps in a cluster, so that it outlives a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use squall_core::{Error, failed};

use crate::access::Access;
use crate::names::object_name;

/// A ConfigMap that is to be written back whole. `ConfigMap` would drop the fields that a newer server has added.
#[derive(Serialize, Deserialize)]
struct WholeConfigMap {
    kind: Option<String>,
    data: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

pub(crate) fn collection(namespace: &str) -> Result<String, Error> {
    Ok(format!("/api/v1/namespaces/{}/configmaps", object_name(namespace)?))
}

pub(crate) fn path(namespace: &str, name: &str) -> Result<String, Error> {
    Ok(format!("{}/{}", collection(namespace)?, object_name(name)?))
}

impl Access {
    /// Reads one key of a ConfigMap, which must exist.
    pub async fn read_state(&self, namespace: &str, name: &str, key: &str) -> Result<Option<String>, Error> {
        let map: ConfigMap = self.cluster().await?.fetch_existing(&path(namespace, name)?).await?.read()?;
        Ok(map.data.and_then(|mut data| data.remove(key)))
    }

    pub async fn write_state(
        &self,
        namespace: &str,
        name: &str,
        key: &str,
        value: &str,
    ) -> Result<(), Error> {
        let cluster = self.cluster().await?;
        let path = path(namespace, name)?;
        let map = cluster
            .get::<WholeConfigMap>(&path)
            .await?
            .filter(|map| map.kind.as_deref() == Some("ConfigMap"));
        let mut map = map.ok_or(failed!("there is no such ConfigMap"))?;
        map.data.get_or_insert_default().insert(key.to_owned(), value.to_owned());
        cluster.put(&path, &map).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_config_map_is_written_back_with_its_version_and_the_fields_that_are_unknown() {
        let map = json!({"kind": "ConfigMap", "metadata": {"resourceVersion": "7", "new": 1}, "data": {"a": "b"}, "new": 2});
        assert_eq!(json!(WholeConfigMap::deserialize(&map).unwrap()), map);
    }
}
