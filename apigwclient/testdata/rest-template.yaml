Resources:
  ThrottledStage:
    Type: AWS::ApiGateway::Stage
    Properties:
      RestApiId: !Ref Api
      StageName: prod
      MethodSettings:
        - ResourcePath: /*
          HttpMethod: '*'
          ThrottlingBurstLimit: 50
          ThrottlingRateLimit: 25.5
        - ResourcePath: /~1pets~1{id}
          HttpMethod: GET
          ThrottlingBurstLimit: -1
          ThrottlingRateLimit: -1
        - ResourcePath: /pets
          HttpMethod: POST
          ThrottlingBurstLimit: '5'
          ThrottlingRateLimit: '0.5'
