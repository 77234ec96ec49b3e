# Ray's default role cannot hand a role on to workers, which then could not reach the results bucket.
AWSTemplateFormatVersion: "2010-09-09"
Description: Instance profiles for a distcl cluster. They cost nothing.
Parameters:
  Bucket: {Type: String}
  HeadProfile: {Type: String}
  WorkerProfile: {Type: String}
Resources:
  Results:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetBucketLocation, s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:s3:::${Bucket}
              - Fn::Sub: arn:${AWS::Partition}:s3:::${Bucket}/*
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns: [{Ref: Results}]
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns:
        - Ref: Results
        - Fn::Sub: arn:${AWS::Partition}:iam::aws:policy/AmazonEC2FullAccess
      Policies:
        - PolicyName: start-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: iam:PassRole
                Resource: {Fn::GetAtt: [WorkerRole, Arn]}
              - Effect: Allow
                Action: ssm:GetParameters
                Resource: {Fn::Sub: "arn:${AWS::Partition}:ssm:*::parameter/aws/service/*"}
  Head:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: {Ref: HeadProfile}
      Roles: [{Ref: HeadRole}]
  Worker:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: {Ref: WorkerProfile}
      Roles: [{Ref: WorkerRole}]
