AutoDeploy: true
CreatedDate: '2026-03-02T09:15:00+00:00'
DefaultRouteSettings:
  DetailedMetricsEnabled: false
  ThrottlingBurstLimit: 50
  ThrottlingRateLimit: 25.5
RouteSettings:
  DELETE /pets/{id}:
    ThrottlingBurstLimit: 0
    ThrottlingRateLimit: 0.0
  GET /pets:
    ThrottlingBurstLimit: 100
    ThrottlingRateLimit: 2000.0
  POST /pets:
    DetailedMetricsEnabled: true
StageName: prod
StageVariables: {}
Tags:
  owner: café
