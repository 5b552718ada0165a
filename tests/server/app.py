from tests.runtime.puppet import PUPPET

puppet = PUPPET
