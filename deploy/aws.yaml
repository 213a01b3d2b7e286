# What cluster.yaml needs in an AWS account, as a CloudFormation template.
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  Vpc: {Type: "AWS::EC2::VPC::Id"}
  SshFrom:
    Type: String
    Description: The network that runs `ray up`, such as 203.0.113.0/24.
    AllowedPattern: '[0-9.]+/(1[6-9]|2[0-9]|3[0-2])'
  ArchiveBucket: {Type: String, Description: It is only read.}
  WorkspaceBucket: {Type: String}

Resources:
  Group:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Broadsheet nodes
      VpcId: {Ref: Vpc}
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}
  AmongNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties: {GroupId: {Ref: Group}, SourceSecurityGroupId: {Ref: Group}, IpProtocol: "-1"}

  Data:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [{Ref: HeadRole}, {Ref: WorkerRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetObject]
            Resource: [{"Fn::Sub": "arn:aws:s3:::${ArchiveBucket}"}, {"Fn::Sub": "arn:aws:s3:::${ArchiveBucket}/*"}]
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: [{"Fn::Sub": "arn:aws:s3:::${WorkspaceBucket}"}, {"Fn::Sub": "arn:aws:s3:::${WorkspaceBucket}/*"}]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [arn:aws:iam::aws:policy/AmazonEC2ContainerRegistryReadOnly]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}]
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [arn:aws:iam::aws:policy/AmazonEC2ContainerRegistryReadOnly]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}]
      Policies:
        - PolicyName: autoscaler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: ["ec2:Describe*", ec2:RunInstances], Resource: "*"}
              - Effect: Allow
                Action: ec2:CreateTags
                Resource: "*"
                Condition: {StringEquals: {"ec2:CreateAction": RunInstances}}
              - Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: "*"
                Condition: {StringLike: {"ec2:ResourceTag/ray-cluster-name": "broadsheet*"}}
              - Effect: Allow  # For an account's first spot instance.
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}
              - {Effect: Allow, Action: iam:PassRole, Resource: {"Fn::GetAtt": [WorkerRole, Arn]}}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: broadsheet-worker, Roles: [{Ref: WorkerRole}]}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: broadsheet-head, Roles: [{Ref: HeadRole}]}

Outputs:
  SecurityGroup: {Value: {Ref: Group}}
