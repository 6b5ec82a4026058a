//! Small state that Squall keeps in a cluster, so that it outlives a pod.

use http::Method;

use crate::Access;
use crate::names::object_name;
use squall_core::Error;

pub(crate) fn collection(namespace: &str) -> Result<String, Error> {
    Ok(format!("/api/v1/namespaces/{}/configmaps", object_name(namespace)?))
}

pub(crate) fn path(namespace: &str, name: &str) -> Result<String, Error> {
    Ok(format!("{}/{}", collection(namespace)?, object_name(name)?))
}

impl Access {
    /// One key of a ConfigMap, which must exist.
    pub async fn read_state(&self, namespace: &str, name: &str, key: &str) -> Result<Option<String>, Error> {
        let map = self.cluster().await?.call(Method::GET, &path(namespace, name)?, None).await?;
        Ok(map["data"][key].as_str().map(str::to_owned))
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
        let Some(mut map) = cluster.get(&path).await?.filter(|map| map["kind"] == "ConfigMap") else {
            return Err(Error::failed("there is no such ConfigMap"));
        };
        map["data"][key] = value.into();
        cluster.call(Method::PUT, &path, Some(("application/json", &map))).await?;
        Ok(())
    }
}
