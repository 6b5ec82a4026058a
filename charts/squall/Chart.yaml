apiVersion: v2
name: squall
description: Runs chaos scenarios on a schedule, with no CRDs and no node agent
type: application
version: 0.1.0
appVersion: 0.1.0
