clusterName: prod
mode: own
