# A MobileNet in place of the ResNet. It overrides another job:
#   worker configs/resnet.yaml configs/mobilenet.yaml
strategy: {fuse_relu_depthwise_conv: true, fuse_bn_act_ops: true}

model: {preset: mobilenet, channels: [32, 64, 128], blocks: 2}
