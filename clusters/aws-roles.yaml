# Ray's default role cannot hand a role on to workers, which then could not reach the results bucket.
AWSTemplateFormatVersion: "2010-09-09"
Description: Instance profiles for a distcl cluster. They cost nothing.
Parameters:
  Bucket: {Type: String}
  Cluster: {Type: String}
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
          - Effect: Allow
            Action: [ecr:GetAuthorizationToken, ecr:BatchCheckLayerAvailability, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
            Resource: "*"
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
      ManagedPolicyArns: [{Ref: Results}]
      Policies:
        - PolicyName: start-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ec2:DescribeInstances  # which cannot be limited to some instances
                Resource: "*"
              - Effect: Allow
                Action: ec2:RunInstances
                Resource: {Fn::Sub: "arn:${AWS::Partition}:ec2:*:*:instance/*"}
                Condition: {StringEquals: {aws:RequestTag/ray-cluster-name: {Ref: Cluster}}}
              - Effect: Allow
                Action: ec2:RunInstances  # also needs the image, subnet, disk and so on, which have no tag
                NotResource: {Fn::Sub: "arn:${AWS::Partition}:ec2:*:*:instance/*"}
              - Effect: Allow
                Action: ec2:CreateTags
                Resource: "*"
                Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
              - Effect: Allow
                Action: [ec2:CreateTags, ec2:StartInstances, ec2:StopInstances, ec2:TerminateInstances]
                Resource: {Fn::Sub: "arn:${AWS::Partition}:ec2:*:*:instance/*"}
                Condition: {StringEquals: {aws:ResourceTag/ray-cluster-name: {Ref: Cluster}}}
              - Effect: Allow
                Action: iam:CreateServiceLinkedRole  # at an account's first spot request
                Resource: "*"
                Condition: {StringEquals: {iam:AWSServiceName: spot.amazonaws.com}}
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
