# No SpecAugment, for overriding a recipe that names a policy.
probability: 0
